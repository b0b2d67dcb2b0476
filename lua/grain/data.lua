-- `grain.data`: loaders, file readers and data sets.

return require("grain.core.lazy")({}, {
   submodules = { transforms = "grain.data.transforms" },
   members = {
      ["grain.data.audio"] = { "decode_audio", "read_audio", "resample" },
      ["grain.data.cifar"] = { "cifar10", "cifar100" },
      ["grain.data.csv"] = { "read_csv" },
      ["grain.data.download"] = { "download" },
      ["grain.data.image_folder"] = { "image_folder" },
      ["grain.data.image_grid"] = { "make_grid" },
      ["grain.data.images"] = { "decode_image", "encode_image", "read_image", "write_image" },
      ["grain.data.json"] = { "read_json", "read_json_lines", "write_json" },
      ["grain.data.loader"] = { "loader" },
      ["grain.data.log_mel"] = { "log_mel" },
      ["grain.data.mnist"] = { "fashion_mnist", "mnist" },
      ["grain.data.readers"] = { "printable", "read_bytes", "read_idx", "read_text" },
      ["grain.data.split"] = { "split" },
      ["grain.files.stream"] = { "stream" },
      ["grain.text.vocabulary"] = { "Vocabulary" },
   },
})
