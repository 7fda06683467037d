/* Nearest-neighbour resize. A pixel is `units` values of T, the widest type that divides it. */

kernel void resize_nearest(global void *out, global const void *images, global const int *rows,
                           global const int *columns, index_t count, int height, int width,
                           Divisor out_height, Divisor out_width, Divisor units) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t image = i;
    const index_t unit = divmod(&image, units), x = divmod(&image, out_width), y = divmod(&image, out_height);
    const index_t at = ((image * height + rows[y]) * width + columns[x]) * value_of(units) + unit;
    ((global T *)out)[i] = ((global const T *)images)[at];
}
