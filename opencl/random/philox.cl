/* Dropout's mask from Philox4x64-10 (Salmon et al., 2011), bit for bit as NumPy's Philox gives it.
 * A work item turns one counter into PER_COUNTER (eight) elements. */

kernel void random_mask(global uchar *out, global const long *key, index_t count, long level) {
    const index_t first = (index_t)get_global_id(0) * PER_COUNTER;
    if (first >= count)
        return;
    const ulong m0 = 0xD2E7470EE14C6C93UL, m1 = 0xCA5A826395121157UL;
    ulong k0 = key[0], k1 = key[1];
    ulong4 c = (ulong4)((ulong)get_global_id(0) + 1, 0, 0, 0); /* NumPy counts from 1 */
    for (int step = 0; step < 10; step++) {
        c = (ulong4)(mul_hi(m1, c.z) ^ c.y ^ k0, m1 * c.z, mul_hi(m0, c.x) ^ c.w ^ k1, m0 * c.x);
        k0 += 0x9E3779B97F4A7C15UL;
        k1 += 0xBB67AE8584CAA73BUL;
    }
    const ulong words[4] = {c.x, c.y, c.z, c.w};
    for (int i = 0; i < PER_COUNTER; i++)
        if (first + i < count)
            out[first + i] = (uint)(words[i / 2] >> (i % 2 * 32)) >= (uint)level;
}
