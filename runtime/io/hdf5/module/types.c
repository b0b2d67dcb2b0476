/* Between HDF5's types and grain's dtypes. */
#include <stdarg.h>
#include <stdio.h>

#include "runtime/io/hdf5/module/hdf5_file.h"

static hid_t half_type(size_t exponent_bits) {
    hid_t type = H5Tcopy(H5T_IEEE_F32LE);
    size_t fraction_bits = 15 - exponent_bits;
    H5Tset_fields(type, 15, fraction_bits, exponent_bits, 0, fraction_bits);
    H5Tset_precision(type, 16);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, ((size_t)1 << (exponent_bits - 1)) - 1);
    return type;
}

/* The enumeration that h5py reads as a boolean. */
static hid_t bool_type(void) {
    hid_t type = H5Tenum_create(H5T_STD_I8LE);
    H5Tenum_insert(type, "FALSE", &(int8_t){0});
    H5Tenum_insert(type, "TRUE", &(int8_t){1});
    return type;
}

static hid_t little_endian_type(gr_dtype dtype) {
    switch (dtype) {
    case GR_BOOL: return bool_type();
    case GR_UINT8: return H5Tcopy(H5T_STD_U8LE);
    case GR_INT8: return H5Tcopy(H5T_STD_I8LE);
    case GR_INT16: return H5Tcopy(H5T_STD_I16LE);
    case GR_INT32: return H5Tcopy(H5T_STD_I32LE);
    case GR_INT64: return H5Tcopy(H5T_STD_I64LE);
    case GR_FLOAT16: return half_type(5);
    case GR_BFLOAT16: return half_type(8);
    case GR_FLOAT32: return H5Tcopy(H5T_IEEE_F32LE);
    default: return H5Tcopy(H5T_IEEE_F64LE);
    }
}

hid_t h5_type(gr_dtype dtype, H5T_order_t order) {
    hid_t type = h5_check(little_endian_type(dtype));
    if (gr_dtype_size(dtype) > 1) H5Tset_order(type, order);
    return type;
}

hid_t h5_text_type(int64_t width) {
    hid_t type = h5_check(H5Tcopy(H5T_C_S1));
    H5Tset_size(type, (size_t)width);
    H5Tset_strpad(type, H5T_STR_NULLPAD);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

void h5_refuse(h5_object *o, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(o->is.problem, sizeof o->is.problem, format, args);
    va_end(args);
    o->is.kind = GR_H5_UNSUPPORTED;
}

/* Unsigned types widen, since grain has only uint8. */
static gr_dtype integer_dtype(size_t size, bool is_signed) {
    if (size == 1) return is_signed ? GR_INT8 : GR_UINT8;
    size_t needed = size + !is_signed;
    return needed <= 2 ? GR_INT16 : needed <= 4 ? GR_INT32 : GR_INT64;
}

static gr_dtype float_dtype(size_t size, size_t bias) {
    if (size == 2 && (bias == 15 || bias == 127)) return bias == 15 ? GR_FLOAT16 : GR_BFLOAT16;
    return size > 4 ? GR_FLOAT64 : GR_FLOAT32;
}

static bool is_boolean(hid_t enumeration) {
    return H5Tget_nmembers(enumeration) == 2 && H5Tget_member_index(enumeration, "FALSE") >= 0 &&
           H5Tget_member_index(enumeration, "TRUE") >= 0;
}

/* HDF5 converts by the positions of bits that a file gives, without checking them. */
static bool bits_fit(hid_t type) {
    size_t bits = 8 * H5Tget_size(type), sign, exponent, exponent_bits, fraction, fraction_bits;
    size_t precision = H5Tget_precision(type);
    if (precision == 0 || (size_t)H5Tget_offset(type) + precision > bits) return false;
    return H5Tget_class(type) != H5T_FLOAT ||
           (H5Tget_fields(type, &sign, &exponent, &exponent_bits, &fraction, &fraction_bits) >= 0 &&
            sign < bits && exponent_bits > 0 && exponent_bits < 32 && fraction_bits > 0 &&
            exponent + exponent_bits <= bits && fraction + fraction_bits <= bits);
}

static void take_numbers(h5_object *o, hid_t stored) {
    size_t size = H5Tget_size(stored);
    H5T_class_t class = H5Tget_class(stored);
    bool is_float = class == H5T_FLOAT, is_signed = is_float || H5Tget_sign(stored) == H5T_SGN_2;
    if (size > (is_float ? 16 : 8) || !bits_fit(stored)) {
        h5_refuse(o, "no dtype holds its %zu-byte numbers", size);
        return;
    }
    o->is.kind = GR_H5_NUMBERS;
    o->is.dtype = is_float ? float_dtype(size, H5Tget_ebias(stored))
                  : class == H5T_ENUM && is_boolean(stored) ? GR_BOOL
                                                            : integer_dtype(size, is_signed);
    o->is_uint64 = o->is.dtype == GR_INT64 && !is_signed && size == 8;
    o->type = o->is_uint64 ? H5Tcopy(H5T_NATIVE_UINT64)
                           : h5_type(o->is.dtype, H5Tget_order(H5T_NATIVE_INT));
}

static void take_text(h5_object *o, hid_t stored) {
    o->is.kind = GR_H5_TEXT;
    o->is_variable_text = H5Tis_variable_str(stored) > 0;
    o->padding = H5Tget_strpad(stored);
    o->type = h5_check(H5Tcopy(stored));
}

static const char *class_name(H5T_class_t class) {
    switch (class) {
    case H5T_COMPOUND: return "compound";
    case H5T_VLEN: return "variable-length";
    case H5T_REFERENCE: return "reference";
    case H5T_OPAQUE: return "opaque";
    case H5T_BITFIELD: return "bit field";
    case H5T_ARRAY: return "nested array";
    default: return "unknown";
    }
}

static void take_element(h5_object *o, hid_t stored) {
    H5T_class_t class = H5Tget_class(stored);
    if (class == H5T_STRING) take_text(o, stored);
    else if (class == H5T_INTEGER || class == H5T_FLOAT || class == H5T_ENUM)
        take_numbers(o, stored);
    else h5_refuse(o, "no dtype holds its %s type", class_name(class));
    if (o->is.kind != GR_H5_UNSUPPORTED) o->element_bytes = (int64_t)H5Tget_size(o->type);
}

static void take_array(h5_object *o, hid_t stored) {
    hsize_t sizes[H5S_MAX_RANK];
    int rank = (int)h5_check(H5Tget_array_ndims(stored));
    if (rank < 0 || o->is.shape.count + rank > GR_MAX_RANK) {
        h5_refuse(o, "it has more than %d axes", GR_MAX_RANK);
        return;
    }
    H5Tget_array_dims2(stored, sizes);
    for (int i = 0; i < rank; i++) o->is.shape.at[o->is.shape.count++] = (int64_t)sizes[i];
    hid_t base = h5_check(H5Tget_super(stored));
    take_element(o, base);
    h5_release(base);
    if (o->is.kind == GR_H5_UNSUPPORTED) return;
    hid_t element = o->type;
    o->type = h5_check(H5Tarray_create2(element, (unsigned)rank, sizes));
    h5_release(element);
}

void h5_interpret(h5_object *o, hid_t stored) {
    if (H5Tget_class(stored) == H5T_ARRAY) take_array(o, stored);
    else take_element(o, stored);
}
