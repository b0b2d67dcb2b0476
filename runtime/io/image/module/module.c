/* The image module's table. */
#include "runtime/io/image/module/module.h"

GR_FOR_MODULES const gr_codec gr_image_module[] = {
    [GR_PNG_CODEC] = {gr_decode_png, gr_encode_png},
    [GR_JPEG_CODEC] = {gr_decode_jpeg, gr_encode_jpeg},
};
