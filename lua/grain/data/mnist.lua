-- MNIST (LeCun, Cortes and Burges), and Fashion-MNIST (Xiao, Rasul and Vollgraf), which has its form.

local dataset_cache = require "grain.data.dataset_cache"
local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local tables = require "grain.tensor.tables"

local NAMES = {
   "train-images-idx3-ubyte",
   "train-labels-idx1-ubyte",
   "t10k-images-idx3-ubyte",
   "t10k-labels-idx1-ubyte",
}

local MNIST = {
   who = "mnist",
   cache = "mnist",
   url = "https://ossci-datasets.s3.amazonaws.com/mnist",
   digest = "sha256 unzipped",
   checksums = {
      "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
      "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
      "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
      "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
   },
}

local FASHION_MNIST = {
   who = "fashion_mnist",
   cache = "fashion-mnist",
   url = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
   installed = "/usr/share/datasets/fashion-mnist",
   digest = "sha256 unzipped",
   checksums = {
      "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
      "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
      "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
      "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
   },
}

---@param who string
---@param images_path string
---@param labels_path string
---@return grain.Tensor[]
local function read_split(who, images_path, labels_path)
   local images, labels = native.read_idx(images_path), native.read_idx(labels_path)
   if images.ndim ~= 3 or labels.ndim ~= 1 or images:size(1) ~= labels:size(1) then
      errors.raise(
         "%s: the images in %s (shape %s) do not match the labels in %s (shape %s)",
         who,
         images_path,
         tables.shape_text(images.shape),
         labels_path,
         tables.shape_text(labels.shape)
      )
   end
   return { images:unsqueeze(2) / 255, labels:to("int64") }
end

---@param set table
---@param options any
---@return grain.Tensor[] train, grain.Tensor[] test
local function read(set, options)
   local given, paths = dataset_cache.options(set.who, options), {}
   for i, name in ipairs(NAMES) do
      paths[i] = dataset_cache.locate(
         set,
         { name = name .. ".gz", unpacked = name, checksum = set.checksums[i] },
         given
      )
   end
   return read_split(set.who, paths[1], paths[2]), read_split(set.who, paths[3], paths[4])
end

--- Returns MNIST's training and test sets, each { images, labels }: N x 1 x 28 x 28 in 0..1, and int64. The
--- files come from `folder`, or else are downloaded once into a cache. `download` and `mirror` control that.
---@param options? string|grain.PublishedOptions
---@return grain.Tensor[] train, grain.Tensor[] test
local function mnist(options)
   return read(MNIST, options)
end

--- Returns Fashion-MNIST's training and test sets, each { images, labels }: N x 1 x 28 x 28 in 0..1, and
--- int64. The files come from `folder`, or else from Debian's package, or else are downloaded once into a
--- cache. `download` and `mirror` control downloading.
---@param options? string|grain.PublishedOptions
---@return grain.Tensor[] train, grain.Tensor[] test
local function fashion_mnist(options)
   return read(FASHION_MNIST, options)
end

return { fashion_mnist = fashion_mnist, mnist = mnist }
