/* Sorting keyed items on the device, for the kernels that are built on a sort. */
#pragma once

#include "kernels/cuda/launch.cuh"

/* Items order by key and then by index, which differs within a line. */
struct alignas(16) gr_sort_item {
    int64_t key, index;
};

/* How many of the sorted items come before `item`. */
GR_DEVICE int64_t gr_items_before(const gr_sort_item *sorted, int64_t count, gr_sort_item item) {
    int64_t low = 0;
    while (low < count) {
        int64_t middle = low + (count - low) / 2;
        gr_sort_item other = sorted[middle];
        if (other.key < item.key || (other.key == item.key && other.index < item.index))
            low = middle + 1;
        else count = middle;
    }
    return low;
}

/* The workspace in which to sort that many items. */
static inline gr_kernel_needs gr_sort_needs(int64_t items) {
    return {2 * (size_t)items * sizeof(gr_sort_item), nullptr};
}

/* Sorts each of the lines that start the workspace, as far as its `wanted` first items, and returns
 * where in the workspace they now lie. */
const gr_sort_item *gr_sort_items(const gr_launch *k, int64_t lines, int64_t length,
                                  int64_t wanted);
