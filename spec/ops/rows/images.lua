-- Sampling, resizing and rearranging images, and the indices of pooling.

local rows = require "spec.support.rows"
local T, I = rows.T, rows.I

--- Points inside, near the edge and outside.
local function grid()
   return T(1, 1, 3, 2):holding(0.296875, -0.421875, -0.921875, 0.828125, 1.609375, -1.359375)
end

local function sample(mode, padding_mode, align_corners)
   local options = { mode = mode, padding_mode = padding_mode, align_corners = align_corners }
   local torch = ("F.grid_sample(a, b, '%s', '%s', %d > 0)"):format(
      mode,
      padding_mode,
      align_corners and 1 or 0
   )
   return { "grid_sample", T(1, 1, 2, 3), grid(), options, torch = torch }
end

-- stylua: ignore
return {
   sample("bilinear", "zeros", false),
   sample("bicubic", "reflection", false),
   sample("nearest", "border", true),
   { "affine_grid", T(1, 2, 3), { 1, 1, 2, 3 }, torch = "F.affine_grid(a, (1, 1, 2, 3), False)" },
   { "unfold", T(1, 2, 2, 2), { 2, 1 }, { padding = { 1, 0 }, stride = { 2, 1 } }, torch = "F.unfold(a, (2, 1), padding=(1, 0), stride=(2, 1))" },
   { "fold", T(1, 4, 2), { 2, 3 }, 2, torch = "F.fold(a, (2, 3), 2)" },
   { "unfold_axis", T(5, 2), 1, 3, 2, torch = "a.unfold(0, 3, 2)" },
   { "pixel_shuffle", T(1, 4, 1, 2), 2, torch = "F.pixel_shuffle(a, 2)" },
   { "pixel_unshuffle", T(1, 2, 4), 2, torch = "F.pixel_unshuffle(a, 2)" },
   { "max_pool2d", T(1, 3, 3), 2, { padding = 1, return_indices = true }, torch = "F.max_pool2d(a, 2, padding=1, return_indices=True)" },
   { "adaptive_max_pool2d", T(1, 1, 3, 3), 2, { return_indices = true }, torch = "F.adaptive_max_pool2d(a, 2, True)" },
   { "max_unpool", T(1, 1, 2), I(4, 1, 1, 2):holding(1, 2), 2, { output_size = 5 }, torch = "F.max_unpool1d(a, b, 2, output_size=[5])" },
   { "max_unpool1d", T(1, 2), I(4, 1, 2):holding(0, 3), 2, torch = "F.max_unpool1d(a, b, 2)" },
   { "max_unpool2d", T(1, 1, 1, 2), I(8, 1, 1, 1, 2):holding(4, 3), 2, torch = "F.max_unpool2d(a, b, 2)" },
   { "max_unpool3d", T(1, 1, 1, 1), I(8, 1, 1, 1, 1), 2, torch = "F.max_unpool3d(a, b, 2)" },
   { "interpolate", T(1, 1, 5), 3, { mode = "nearest-exact" }, torch = "F.interpolate(a, 3, mode='nearest-exact')" },
   { "interpolate", T(1, 1, 2, 5), { 3, 2 }, { mode = "bicubic", antialias = true }, torch = "F.interpolate(a, (3, 2), mode='bicubic', antialias=True)" },
   { "conv1d", T(1, 1, 4), T(1, 1, 2), { padding = "same", padding_mode = "circular" }, torch = "F.conv1d(F.pad(a, (0, 1), 'circular'), b)" },
}
