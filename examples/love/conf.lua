function love.conf(settings)
   settings.identity = "grain-catch"
   settings.window.title = "An agent learns to catch"
   settings.window.width, settings.window.height = 800, 480
   settings.modules.audio, settings.modules.sound = false, false
end
