-- About half a second of mixed work, so that much of the interpreter and its libraries runs.
-- An argument multiplies it.
local function strings(round)
    local words = {}
    for word in ("the quick brown fox %d jumps"):format(round):rep(20, " "):gmatch("%w+") do
        words[#words + 1] = word:upper():reverse():sub(1, 4)
    end
    table.sort(words, function(left, right) return left > right end)
    local text = table.concat(words, ","):gsub("(%u)(%u)", "%2%1")
    return #text + utf8.len(text) + string.unpack("<i4", string.pack("<i4", round))
end

local function closures(round)
    local counter = setmetatable({}, {__index = function(_, key) return key * 2 end})
    local generate = coroutine.wrap(function()
        for index = 1, 200 do coroutine.yield(counter[index] // 3 ~ round) end
    end)
    local sum = 0
    for _ = 1, 200 do sum = sum + generate() end
    return sum + select("#", pcall(error, {code = round}))
end

local function compile(round)
    local chunk = load(("local t = {} for i = 1, %d do t[i] = math.sqrt(i) if i %% 2 == 0 then "
        .. "goto next end t[i] = -t[i] ::next:: end return #t"):format(round % 300))
    return load(string.dump(chunk))()
end

local total = 0
for round = 1, 5200 * (arg[1] or 1) do
    total = total + strings(round) + closures(round) + compile(round)
end
print(total)
