-- Calling an op by its name, as a C program does.

local in_process = require("spec.hosts.host").in_process

describe("gr_invoke", function()
   it("says why it does not run a name", function()
      in_process(function()
         local ffi = require "ffi"
         ffi.cdef [[
            gr_tensors c_invoke(const char *name, const void *args, int count) asm("gr_invoke");
            const char *c_error(void) asm("gr_error");
         ]]
         local C = require "grain.ffi.library"
         for name, expected in pairs {
            sorrt = "unknown op 'sorrt' (did you mean 'sort'?)",
            sum_ = "unknown op 'sum_' (did you mean 'sum'?)",
            put_slice = "op 'put_slice' is internal",
         } do
            assert(C.c_invoke(name, nil, 0).count == 0, name)
            local message = ffi.string(C.c_error())
            assert(message == expected, message)
            C.gr_clear_error()
         end
      end)
   end)
end)
