// A keyed digest of what a warp stores, by which two unordered stores can be shown to be equal.

INLINE u32 mix(u32 state, u32 word) {
  state = (state ^ word) * 0x9e3779b1u;
  state = (state ^ state >> 15) * 0x85ebca77u;
  return state ^ state >> 13;
}

// A value that repeats one word hashes like that word, so that fills of different widths compare equal.
INLINE u32 hash_value(u32 secret, const void* value, u32 size) {
  if (size < 4) return mix(secret, size == 1 ? *(const unsigned char*)value * 0x01010101u : *(const unsigned short*)value * 0x00010001u);
  const u32* words = (const u32*)value;
  u32 first = words[0], hash = mix(secret, first);
#pragma unroll 1
  for (u32 i = 1; i < size / 4; i++) {
    u32 word = words[i];
    if (word != first) hash = mix(hash + i, word);
  }
  return hash;
}

// Sets the row's value to 15 bits that are never all zero, and its flags.
INLINE void digest(Row& row, u32 mask, u64 address, u32 hash) {
  if (__all_sync(mask, hash == __shfl_sync(mask, hash, first_lane(mask)))) {
    row.flags |= F_ONE_VALUE;
  } else {
    // Each address counts once, whichever lanes store to it.
    u32 owner = row.first.spread() ? lane_id() : first_lane(__match_any_sync(mask, address));
    if (__any_sync(mask, hash != __shfl_sync(mask, hash, owner))) row.flags |= F_LANES_DISAGREE;
    u32 share = owner == lane_id() ? mix(hash, (u32)address) : 0;
    hash = 0;
#pragma unroll
    for (int bit = 0; bit < 15; bit++) hash |= (__popc(__ballot_sync(mask, share >> bit & 1)) & 1) << bit;
  }
  row.value = max(hash & 0x7fff, 1u);
}
