"""Writes what transformers makes of a picture with each of image_processors.json. Run it from the root."""

import json
import re

import numpy as np
import transformers
from PIL import Image
from safetensors.numpy import save_file

image = np.random.default_rng(0).integers(0, 256, (29, 41, 3), dtype=np.uint8)
expected = {"image": image.transpose(2, 0, 1)}
with open("spec/models/image_processors.json") as file:
    for i, config in enumerate(json.load(file), 1):
        name = config.get("image_processor_type") or config["feature_extractor_type"]
        kind = re.sub("(ImageProcessor|FeatureExtractor).*", "", name)
        processor = getattr(transformers, kind + "ImageProcessorPil").from_dict(config)
        expected[str(i)] = processor(Image.fromarray(image)).pixel_values[0]
save_file({k: np.ascontiguousarray(x) for k, x in expected.items()}, "spec/models/image_processors.safetensors")
