-- Complex tensors and Fourier transforms. spec/ops/fft_spec.lua has the longer lengths.

local rows = require "spec.support.rows"
local T = rows.T

--- In the expression, z(a) is a as a complex tensor. A complex result is compared as pairs.
local function complex(expression)
   return (
      "(lambda y: torch.view_as_real(y.resolve_conj()) if y.is_complex() else y)"
      .. "((lambda z: %s)(lambda x: torch.view_as_complex(x.contiguous())))"
   ):format(expression)
end

-- stylua: ignore
return {
   { "complex", T(2, 1), T(2), torch = complex("torch.complex(a, b)") },
   { "polar", T(2):within(0.5, 2), T(2), torch = complex("torch.polar(a, b)") },
   { "complex_mul", T(3, 2), T(2), torch = complex("z(a) * z(b)") },
   { "real", T(3, 2), torch = complex("z(a).real") },
   { "imag", T(3, 2), torch = complex("z(a).imag") },
   { "conj", T(3, 2), torch = complex("z(a).conj()") },
   { "angle", T(3, 2), torch = complex("z(a).angle()") },
   { "fft_fft", T(3, 2), 4, torch = complex("torch.fft.fft(z(a), 4)") },
   { "fft_ifft", T(3, 1, 2), { axis = 1 }, torch = complex("torch.fft.ifft(z(a), dim=0)") },
   { "fft_rfft", T(2, 4), { norm = "ortho" }, torch = complex("torch.fft.rfft(a, norm='ortho')") },
   { "fft_irfft", T(3, 2), torch = complex("torch.fft.irfft(z(a))") },
   { "fft_fft2", T(2, 2, 2), { norm = "forward" }, torch = complex("torch.fft.fft2(z(a), norm='forward')") },
   { "fft_ifft2", T(2, 2, 2), torch = complex("torch.fft.ifft2(z(a))") },
   { "fft_rfft2", T(2, 3), torch = complex("torch.fft.rfft2(a)") },
   { "fft_irfft2", T(2, 2, 2), { 2, 3 }, torch = complex("torch.fft.irfft2(z(a), (2, 3))") },
   { "fft_fftn", T(3, 2), torch = complex("torch.fft.fftn(z(a))") },
   { "fft_ifftn", T(1, 3, 2), 2, torch = complex("torch.fft.ifftn(z(a), [2])") },
   { "fft_rfftn", T(4, 2), { axis = { 2, 1 } }, torch = complex("torch.fft.rfftn(a, dim=(1, 0))") },
   { "fft_irfftn", T(1, 3, 2), torch = complex("torch.fft.irfftn(z(a))") },
   { "fft_fftfreq", 4, 0.5, torch = "torch.fft.fftfreq(4, 0.5)" },
   { "fft_rfftfreq", 5, torch = "torch.fft.rfftfreq(5)" },
   { "fft_fftshift", T(3, 2), torch = complex("torch.fft.fftshift(z(a))") },
   { "fft_ifftshift", T(2, 3), torch = "torch.fft.ifftshift(a)" },
   { "stft", T(1, 5), 4, 2, 3, T(3), torch = complex("a.stft(4, 2, 3, b, return_complex=True)") },
   { "istft", T(3, 2, 2), 4, 3, { window = T(4):within(1, 2), length = 4 }, torch = complex("z(a).istft(4, 3, window=b, length=4)") },
   { "hann_window", 4, torch = "torch.hann_window(4)" },
   { "hamming_window", 1, torch = "torch.hamming_window(1)" },
   { "blackman_window", 5, false, torch = "torch.blackman_window(5, False)" },
}
