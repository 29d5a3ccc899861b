-- Runs before every script. It leaves only the allowed globals, and replaces each library function that could
-- outlast the time limit, which is checked only between Lua instructions.
local check_time, kube = ...
local error, pairs, select, type, floor = error, pairs, select, type, math.floor
local raw_pcall, raw_sort, raw_unpack, add_two = pcall, table.sort, unpack, kube.resourceAdd

local function keep_only(library, prefix, names)
  local allowed = {}
  for _, name in pairs(names) do allowed[name] = true end
  for name, value in pairs(library) do
    if not allowed[name] then
      library[name] = type(value) == "function" and function()
        error(prefix .. name .. " is not available in a customization", 2)
      end or nil
    end
  end
end

keep_only(os, "os.", { "date", "time" })
keep_only(table, "table.", { "concat", "getn", "maxn" })
keep_only(string, "string.", {
  "byte", "char", "find", "format", "gmatch", "len", "lower", "match", "reverse", "sub", "upper",
})
keep_only(_G, "", {
  "_G", "_VERSION", "assert", "error", "ipairs", "math", "next", "os", "pairs", "select", "string", "table",
  "tonumber", "tostring", "type",
})
string.gfind = string.gmatch

local modules = { kube = kube, math = math, os = os, string = string, table = table }
function require(name)
  return modules[name] or error("there is no such module; a customization can require kube", 2)
end

function print() end

-- Running out of time is the one error that a script cannot catch.
local function in_time(...)
  check_time()
  return ...
end

function pcall(...)
  return in_time(raw_pcall(...))
end

-- The real xpcall would run the handler with the time check switched off.
local function handled(handler, ok, ...)
  if ok then return ok, ... end
  local _, result = in_time(raw_pcall(handler, (...)))
  return false, result
end

function xpcall(body, handler)
  return handled(handler, in_time(raw_pcall(body)))
end

function unpack(list, first, last)
  first, last = first or 1, last or #list
  if not (first > -2 ^ 30 and first < 2 ^ 30 and last > -2 ^ 30 and last < 2 ^ 30) then
    error("too many results to unpack", 2)
  end
  return raw_unpack(list, first, last)
end

local function ascending(a, b) return a < b end

function table.sort(list, before)
  raw_sort(list, before and function(a, b) return (before(a, b)) end or ascending)
end

function table.insert(list, ...)
  local place, value = ...
  if select("#", ...) < 2 then place, value = #list + 1, place end
  place = floor(place)
  for i = #list, place, -1 do list[i + 1] = list[i] end
  list[place] = value
end

function table.remove(list, place)
  local last = #list
  place = floor(place or last)
  if place < 1 or place > last then return end
  local value = list[place]
  for i = place, last do list[i] = list[i + 1] end
  return value
end

function kube.resourceAdd(...)
  local amounts, sum = { ... }, "0"
  for i = 1, select("#", ...) do sum = add_two(sum, amounts[i]) end
  return sum
end

return function(entry, ...)
  local first, second = entry(...)
  return first, second
end
