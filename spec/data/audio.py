"""Writes spec/data/audio/ with soundfile and transformers. Run it from the repository's root."""

import numpy as np
import soundfile
from safetensors.numpy import save_file
from transformers import WhisperFeatureExtractor

FOLDER = "spec/data/audio/"


def chirp(count):
    """audio_spec.lua makes this too."""
    n = np.arange(count, dtype=np.float64)
    return (0.5 * np.sin(n * n * 3e-6) * np.cos(n * 1e-3) + 0.01 * np.sin(n * 2.5)).astype(np.float32)


ramp = np.arange(-50, 50) / 64
stereo = np.stack([ramp, ramp / 2], axis=1)
soundfile.write(FOLDER + "stereo.flac", stereo, 8000, "PCM_16")
soundfile.write(FOLDER + "silence.flac", np.zeros(200000), 8000, "PCM_16")
for encoding in "PCM_U8", "PCM_16", "PCM_24", "FLOAT":
    soundfile.write(FOLDER + encoding.lower() + ".wav", stereo, 8000, encoding)

usual = WhisperFeatureExtractor()
other = WhisperFeatureExtractor(128, 22050, 100, 1, 255, padding_value=0.25, padding_side="left")
expected = {
    "short": usual(chirp(20001), sampling_rate=16000).input_features[0][:, :140:3],
    "long": usual(chirp(500077), sampling_rate=16000, truncation=False).input_features[0][:, ::125],
    "other": other(chirp(15000), sampling_rate=22050).input_features[0][:, ::11],
}
save_file({name: np.ascontiguousarray(x) for name, x in expected.items()}, FOLDER + "whisper.safetensors")
