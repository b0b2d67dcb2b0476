-- `grain.data`: loaders, file readers and data sets.

return require("grain.core.lazy")({}, {
   submodules = { transforms = "grain.data.transforms" },
   members = {
      ["grain.data.cifar"] = { "cifar10", "cifar100" },
      ["grain.data.csv"] = { "read_csv" },
      ["grain.data.image_folder"] = { "image_folder" },
      ["grain.data.images"] = { "read_image", "write_image" },
      ["grain.data.loader"] = { "loader" },
      ["grain.data.mnist"] = { "fashion_mnist", "mnist" },
      ["grain.data.readers"] = { "printable", "read_bytes", "read_idx", "read_text" },
      ["grain.data.split"] = { "split" },
      ["grain.files.stream"] = { "stream" },
      ["grain.text.vocabulary"] = { "Vocabulary" },
   },
})
