-- OpenBLAS's side of matmul.lua, as a contender. It answers a load with the name of its kernels.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local ffi = require "ffi"
local timing = require "lib.timing"

ffi.cdef([[
const char *openblas_get_corename(void);
void cblas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha, const float *a, int lda,
                 const float *b, int ldb, float beta, float *c, int ldc);
void cblas_sgemv(int order, int form, int m, int n, float alpha, const float *a, int lda, const float *x,
                 int x_step, float beta, float *y, int y_step);
void *aligned_alloc(size_t alignment, size_t size);
int madvise(void *block, size_t size, int advice);
void free(void *block);
]])
local blas = ffi.load("libopenblas.so.0")
local ROW_MAJOR, FORMS, HUGE_PAGE, USE_HUGE_PAGES = 101, { N = 111, T = 112 }, 2 ^ 21, 14

--- Random floats, in the same kind of memory as grain's tensors.
local function floats(count)
   local bytes = math.ceil(4 * count / HUGE_PAGE) * HUGE_PAGE
   local block = ffi.gc(ffi.cast("float *", ffi.C.aligned_alloc(HUGE_PAGE, bytes)), ffi.C.free)
   if 4 * count >= HUGE_PAGE then
      ffi.C.madvise(block, bytes, USE_HUGE_PAGES)
   end
   for i = 0, count - 1 do
      block[i] = math.random() - 0.5
   end
   return block
end

--- The best routine for one matmul of an m × k and a k × n matrix.
local function routine(m, k, n, a_form, b_form)
   local lda, ldb = a_form == "N" and k or m, b_form == "N" and n or k
   if n == 1 then
      return function(a, b, c)
         blas.cblas_sgemv(ROW_MAJOR, FORMS[a_form], m * k / lda, lda, 1, a, lda, b, 1, 0, c, 1)
      end
   elseif m == 1 then
      local form = b_form == "N" and FORMS.T or FORMS.N
      return function(a, b, c)
         blas.cblas_sgemv(ROW_MAJOR, form, k * n / ldb, ldb, 1, b, ldb, a, 1, 0, c, 1)
      end
   end
   return function(a, b, c)
      blas.cblas_sgemm(ROW_MAJOR, FORMS[a_form], FORMS[b_form], m, n, k, 1, a, lda, b, ldb, 0, c, n)
   end
end

timing.serve(function(forms, batches, m, k, n)
   collectgarbage()
   batches, m, k, n = tonumber(batches), tonumber(m), tonumber(k), tonumber(n)
   local a, b, c = floats(batches * m * k), floats(batches * k * n), floats(batches * m * n)
   local multiply = routine(m, k, n, forms:match("(.)(.)"))
   local function run()
      for i = 0, batches - 1 do
         multiply(a + i * m * k, b + i * k * n, c + i * m * n)
      end
   end
   return run, ffi.string(blas.openblas_get_corename())
end)
