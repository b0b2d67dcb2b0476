-- Loaders, tables, text and images.
-- luacheck: no max line length

local function published(name)
   return { ("local train, test = data.%s()"):format(name), needs = "network" }
end

return {
   title = "Data",
   holds = "Loaders, CSV, JSON, text, images, sound and published data sets",
   guide = "data.md",
   {
      of = "grain.data",
      text = "Loaders, file readers and data sets.",
      entries = {
         loader = {
            "local loader = data.loader(dataset, { batch_size = 8, shuffle = true })\nloader:size()",
            text = "Serves a data set in batches. `collate` takes a list of samples and returns the fields of their batch. `transform` takes the fields of a batch and returns the ones to serve. `group_by_length` puts samples of similar length in each batch.",
         },
         split = "local train, validation = data.split(dataset, 0.25)\nvalidation[1]",
         stream = {
            'grain.save({ inputs = batch }, "big.h5")\ndata.stream("big.h5", { "inputs" }):size()',
            guide = "files.md",
         },
         read_csv = { 'frame.rows, data.read_csv("wine.csv", { separator = "," }).columns', guide = "csv.md" },
         read_bytes = {
            'local file = assert(io.open("a.txt", "w"))\nfile:write("abc")\nfile:close()\ndata.read_bytes("a.txt")',
            guide = "csv.md",
         },
         read_text = {
            'local file = assert(io.open("a.txt", "w"))\nfile:write("caf\\233")\nfile:close()\n'
               .. 'data.read_text("a.txt", { encoding = "LATIN1" })',
            guide = "data.md",
         },
         read_json = {
            'data.write_json("a.json", { sizes = { 2, 3 } })\ndata.read_json("a.json").sizes[2]',
            guide = "data.md",
         },
         read_json_lines = {
            'local file = assert(io.open("a.jsonl", "w"))\nfile:write("[1]\\n[2]\\n")\nfile:close()\n#data.read_json_lines("a.jsonl")',
            guide = "data.md",
         },
         write_json = { 'data.write_json("a.json", { accuracy = 0.9 });', guide = "data.md" },
         download = {
            'print(data.download("https://www.gutenberg.org/cache/epub/100/pg100.txt"))',
            needs = "network",
            guide = "data.md",
         },
         read_audio = {
            'local file = assert(io.open("a.wav", "wb")) -- three samples of 8 bits, at 8000 Hz\n'
               .. 'file:write("RIFF(\\0\\0\\0WAVEfmt \\16\\0\\0\\0\\1\\0\\1\\0@\\31\\0\\0@\\31\\0\\0\\1\\0\\8\\0data\\3\\0\\0\\0\\128\\192@\\0")\n'
               .. 'file:close()\ndata.read_audio("a.wav", { rate = 16000 }):size(1)',
            guide = "audio.md",
         },
         decode_audio = {
            'data.decode_audio("RIFF(\\0\\0\\0WAVEfmt \\16\\0\\0\\0\\1\\0\\1\\0@\\31\\0\\0@\\31\\0\\0\\1\\0\\8\\0data\\3\\0\\0\\0\\128\\192@\\0")',
            guide = "hosts.md",
         },
         resample = { "data.resample(grain.randn(441), 44100, 16000)", guide = "audio.md" },
         log_mel = { "data.log_mel(grain.randn(16000))", guide = "audio.md" },
         printable = { 'data.printable("\\27[2J")', guide = "data.md" },
         Vocabulary = { 'data.Vocabulary("hello"):tokens()', guide = "data.md" },
      },
   },
   {
      class = "Loader",
      sample = "loader",
      text = "The result of `data.loader`.",
      entries = {
         size = "loader:size()",
         batches = "for inputs, targets in loader:batches() do print(inputs:size(1), targets:size(1)) end",
      },
   },
   {
      class = "Stream",
      sample = "stream",
      guide = "files.md",
      text = "The result of `data.stream`.",
      entries = {
         size = "stream:size()",
         get = "stream:get(2)",
         batch = "stream:batch({ 1, 5 })",
         ahead = "stream:ahead({ 1, 5 })",
         close = "stream:close()",
      },
   },
   {
      class = "Frame",
      sample = "frame",
      guide = "csv.md",
      text = "The result of `data.read_csv`.",
      entries = {
         column = 'frame:column("colour")',
         tensor = 'frame:tensor({ "acid", "sugar" }, { fill = 0 })',
         codes = 'frame:codes("colour")',
      },
   },
   {
      class = "Vocabulary",
      sample = "vocabulary",
      guide = "data.md",
      text = "The result of `data.Vocabulary`, which maps each token to an id from 0.",
      entries = {
         size = { "vocabulary:size()", text = "The number of tokens." },
         tokens = "vocabulary:tokens()",
         encode = {
            'vocabulary:encode("hole")',
            text = "The ids of a text or of a list of tokens, as an int64 vector.",
         },
         decode = {
            "vocabulary:decode({ 1, 0 })",
            text = "Converts ids back to text, or to a list if the vocabulary was made from tokens.",
         },
      },
   },
   {
      title = "Images and published data sets",
      of = "grain.data",
      guide = "images.md",
      entries = {
         read_image = 'data.write_image(image, "a.png")\ndata.read_image("a.png", { mode = "gray" })',
         decode_image = {
            'data.decode_image(data.encode_image(image), { mode = "gray" })',
            guide = "hosts.md",
         },
         encode_image = {
            'local jpeg = data.encode_image(image, "jpeg", { quality = 90 })',
            guide = "hosts.md",
         },
         make_grid = { "data.make_grid(images, { nrow = 2 }).shape", guide = "plots.md" },
         write_image = 'data.write_image(image, "a.jpg", { quality = 90 })',
         read_idx = [[
local file = assert(io.open("labels.idx", "wb"))
file:write("\0\0\8\1", "\0\0\0\2", "\7\9")
file:close()
data.read_idx("labels.idx")]],
         image_folder = 'pets:size(), data.image_folder("pets").classes',
         mnist = published("mnist"),
         fashion_mnist = published("fashion_mnist"),
         cifar10 = published("cifar10"),
         cifar100 = published("cifar100"),
      },
   },
   {
      class = "ImageFolder",
      sample = "pets",
      guide = "images.md",
      text = "The result of `data.image_folder`.",
      entries = {
         size = "pets:size()",
         file = "pets:file(1)",
         get = "local picture, label = pets:get(1)\npicture",
         batch = "pets:batch({ 1, 1 })",
         ahead = "pets:ahead({ 1 })",
      },
   },
   {
      of = "grain.data.transforms",
      guide = "images.md",
      text = "Resizing, cropping and augmenting one image or a batch.",
      entries = {
         resize = "transforms.resize(image, { 24, 16 })",
         crop = "transforms.crop(image, 1, 5, 20, 10)",
         center_crop = "transforms.center_crop(image, 28)",
         random_crop = "transforms.random_crop(image, 32, { padding = 4 })",
         random_resized_crop = "transforms.random_resized_crop(image, 24)",
         hflip = "transforms.hflip(image)",
         vflip = "transforms.vflip(image)",
         random_hflip = "transforms.random_hflip(image)",
         random_vflip = "transforms.random_vflip(image, 0.2)",
         normalize = "transforms.normalize(image, { 0.49, 0.48, 0.45 }, 0.25)",
      },
   },
}
