//! Assumptions about the threads of a launch.

assumptions! {
    /// A `wgmma` sees a copied tile that its own warps have read and rewritten in place.
    ///
    /// Needed by: kernels that transpose an operand where it lies.
    ///
    /// Can hide: a missing barrier or proxy fence after the rewrite.
    TILE_REWRITTEN_IN_PLACE = "tile-rewritten-in-place",
}
