-- Fourier transforms, and the complex tensors that they give.

return {
   title = "Fourier transforms",
   holds = "Complex tensors, Fourier transforms and windows",
   guide = "fft.md",
   {
      title = "Complex tensors",
      of = "grain",
      entries = {
         complex = "grain.complex(x, y)",
         polar = "grain.polar(y, x)",
         real = "a:real()",
         imag = "a:imag()",
         conj = "a:conj()",
         angle = "a:angle()",
         complex_mul = "a:complex_mul(a)",
      },
   },
   {
      title = "Transforms",
      of = "grain.fft",
      text = "Discrete Fourier transforms, with gradients.",
      entries = {
         fft = "grain.fft.fft(a)",
         ifft = "grain.fft.ifft(a)",
         rfft = "grain.fft.rfft(x)",
         irfft = "grain.fft.irfft(a, 3)",
         fft2 = "grain.fft.fft2(signals:complex(0))",
         ifft2 = "grain.fft.ifft2(signals:complex(0))",
         rfft2 = "grain.fft.rfft2(signals)",
         irfft2 = "grain.fft.irfft2(signals:complex(0))",
         fftn = "grain.fft.fftn(signals:complex(0))",
         ifftn = "grain.fft.ifftn(signals:complex(0))",
         rfftn = "grain.fft.rfftn(signals)",
         irfftn = "grain.fft.irfftn(signals:complex(0))",
         fftfreq = "grain.fft.fftfreq(4)",
         rfftfreq = "grain.fft.rfftfreq(4, 0.125)",
         fftshift = "grain.fft.fftshift(grain.fft.fftfreq(4))",
         ifftshift = "grain.fft.ifftshift(x)",
      },
   },
   {
      title = "Short-time transforms",
      of = "grain",
      entries = {
         stft = "signals:stft(4, 2, { window = grain.hann_window(4) })",
         istft = "signals:stft(4):istft(4)",
         hann_window = "grain.hann_window(4)",
         hamming_window = "grain.hamming_window(4)",
         blackman_window = "grain.blackman_window(5, false)",
      },
   },
}
