local rows = require "spec.support.rows"
local T = rows.T

--- MXNet's definition, patch by patch: each side is unfolded, and the second is shifted.
local function correlation(compare, kernel, reach, stride1, stride2, pad)
   local patches = ("F.pad(x, [%d] * 4).roll((-i, -j), (2, 3))[..., %d:-%d, %d:-%d]"):format(
      pad,
      reach,
      reach,
      reach,
      reach
   ) .. (".unfold(2, %d, %d).unfold(3, %d, %d)"):format(kernel, stride1, kernel, stride1)
   local far = reach - reach % stride2
   local shifts = ("range(%d, %d, %d)"):format(-far, far + 1, stride2)
   return ("(lambda p: torch.stack([(%s).mean((1, 4, 5)) for i in %s for j in %s], 1))(lambda x, i, j: %s)"):format(
      compare,
      shifts,
      shifts,
      patches
   )
end

local PRODUCT, DISTANCE = "p(a, 0, 0) * p(b, i, j)", "(p(a, 0, 0) - p(b, i, j)).abs()"

-- stylua: ignore
return {
   { "interpolate", T(2, 2, 2, 3), { scale_factor = 2 }, torch = "F.interpolate(a, scale_factor=2)" },
   { "interpolate", T(1, 2, 5, 3), { 3, 7 }, torch = "F.interpolate(a, (3, 7))" },
   { "interpolate", T(2, 2, 7), { scale_factor = 1.7 }, torch = "F.interpolate(a, scale_factor=1.7)" },
   -- Here F.interpolate gives these values, but the gradient of a plain copy.
   { "interpolate", T(2, 2, 7), { scale_factor = 1.1 }, torch = "a[..., (torch.arange(7) / 1.1).long()]" },
   { "interpolate", T(2, 2, 5), 8, { mode = "linear" }, torch = "F.interpolate(a, 8, mode='linear')" },
   { "interpolate", T(2, 2, 5), 1, { mode = "linear", align_corners = true }, torch = "F.interpolate(a, 1, mode='linear', align_corners=True)" },
   { "interpolate", T(1, 2, 3, 5), { scale_factor = 1.5, mode = "bilinear" }, torch = "F.interpolate(a, scale_factor=1.5, mode='bilinear')" },
   { "interpolate", T(1, 2, 3, 5), { 4, 3 }, { mode = "bilinear", align_corners = true }, torch = "F.interpolate(a, (4, 3), mode='bilinear', align_corners=True)" },
   { "interpolate", T(1, 2, 2, 3, 4), 3, { mode = "trilinear" }, torch = "F.interpolate(a, 3, mode='trilinear')" },
   { "interpolate", T(1, 2, 3, 6), { 5, 4 }, { mode = "bicubic" }, torch = "F.interpolate(a, (5, 4), mode='bicubic')" },
   { "interpolate", T(1, 2, 4, 3), { scale_factor = { 0.75, 2.5 }, mode = "bilinear" }, torch = "F.interpolate(a, scale_factor=(0.75, 2.5), mode='bilinear')" },
   { "interpolate", T(1, 2, 3, 3), { scale_factor = 2, mode = "bicubic", align_corners = true }, torch = "F.interpolate(a, scale_factor=2, mode='bicubic', align_corners=True)" },
   { "interpolate", T(1, 2, 5, 7), { scale_factor = 0.5, mode = "area" }, torch = "F.interpolate(a, scale_factor=0.5, mode='area')" },
   { "correlation", T(2, 2, 3, 4), T(2, 2, 3, 4), torch = correlation(PRODUCT, 1, 1, 1, 1, 0) },
   { "correlation", T(1, 2, 4, 5), T(1, 2, 4, 5), { kernel_size = 3, max_displacement = 3, stride1 = 2, stride2 = 2, pad_size = 4 }, torch = correlation(PRODUCT, 3, 3, 2, 2, 4) },
   { "correlation", T(1, 3, 3, 3), T(1, 3, 3, 3), { pad_size = 1, is_multiply = false }, torch = correlation(DISTANCE, 1, 1, 1, 1, 1) },
}
