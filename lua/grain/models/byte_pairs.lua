-- Byte-pair encoding of one word: of all neighbouring tokens, the pair of lowest rank merges first.
--
-- The pairs wait in a heap, so a word of n bytes takes n log n steps however long it is.

---@class grain.Merges
---@field size integer of the vocabulary
---@field byte_ids table<integer, integer> the id of each byte
---@field ranks table<number, integer> by left id * size + right id
---@field results integer[] the id that each rank's merge makes

---@param heap number[]
---@param key number
local function push(heap, key)
   local place = #heap + 1
   while place > 1 and heap[bit.rshift(place, 1)] > key do
      heap[place], place = heap[bit.rshift(place, 1)], bit.rshift(place, 1)
   end
   heap[place] = key
end

---@param heap number[]
---@return number least
local function pop(heap)
   local least, key = heap[1], table.remove(heap)
   local count, place = #heap, 1
   while 2 * place <= count do
      local child = 2 * place < count and heap[2 * place + 1] < heap[2 * place] and 2 * place + 1 or 2 * place
      if heap[child] >= key then
         break
      end
      heap[place], place = heap[child], child
   end
   heap[place] = count > 0 and key or nil
   return least
end

--- The ids of a word's tokens.
---@param merges grain.Merges
---@param word string
---@return integer[]
return function(merges, word)
   -- A token stays at the position of its first byte. Those merged away have the id false.
   local ids, before, after, heap, span = {}, {}, {}, {}, #word + 1
   local function rank_at(i)
      return ids[i] and ids[after[i]] and merges.ranks[ids[i] * merges.size + ids[after[i]]]
   end
   local function offer(i)
      local rank = rank_at(i)
      if rank then
         push(heap, rank * span + i)
      end
   end
   for i = 1, #word do
      ids[i], before[i], after[i] = merges.byte_ids[word:byte(i)], i - 1, i + 1
      offer(i - 1)
   end
   while heap[1] do
      local key = pop(heap)
      local i, rank = key % span, math.floor(key / span)
      if rank_at(i) == rank then -- or else one of the two has since merged with another
         local gone = after[i]
         ids[i], ids[gone] = merges.results[rank], false
         after[i], before[after[gone]] = after[gone], i
         offer(before[i])
         offer(i)
      end
   end
   local tokens = {}
   for i = 1, #word do
      tokens[#tokens + 1] = ids[i] or nil
   end
   return tokens
end
