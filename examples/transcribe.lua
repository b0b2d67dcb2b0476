-- Writes down what is said in a recording of any length, as subtitles in the SubRip format.

local grain = require "grain"

local options = grain.options({
   "Prints subtitles for a recording. Save them in a file whose name ends in .srt.",
   recording = { position = 1, required = true, help = "a WAV or FLAC file" },
   model = { default = "openai/whisper-tiny", help = "a name on the hub, or a folder" },
   language = { help = "a code such as en; detected by default" },
})

local function clock(seconds)
   local ms = math.floor(1000 * seconds + 0.5)
   return ("%02d:%02d:%02d,%03d"):format(ms / 3600000, ms / 60000 % 60, ms / 1000 % 60, ms % 1000)
end

local transcribe = grain.models.pipeline(options.model, { task = "transcription" })
for i, segment in ipairs(transcribe(options.recording, { timestamps = true, language = options.language })) do
   print(
      ("%d\n%s --> %s\n%s\n"):format(
         i,
         clock(segment.start),
         clock(segment.stop),
         grain.data.printable(segment.text)
      )
   )
end
