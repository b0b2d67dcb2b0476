-- :Semantic WORDS lists the lines of the open buffers that mean most nearly what the words do.

vim.api.nvim_create_user_command("Semantic", function(command)
   require("semantic").search(command.args)
end, { nargs = "+", desc = "Search the open buffers by meaning" })
