//! The rule `global-race`.

rule! {
    /// Two threads of one launch use the same byte of global memory, one writes it, and nothing orders them.
    ///
    /// Within a block, barriers order them. Between blocks it takes a grid barrier, or a fence and an atomic on
    /// each side. Two stores do not race if they are shown to store the same values.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// int sum = cells[i - 1] + cells[i + 1];
    /// __syncthreads();
    /// cells[i] = sum;  // The next block may not have read it yet.
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// int sum = cells[i - 1] + cells[i + 1];
    /// next[i] = sum;
    /// ```
    "global-race": Race, Error, default = true
}
