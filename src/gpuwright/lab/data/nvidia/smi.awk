# Prints nvidia-smi's answers. Each input line is a card: minor, UUID, model, MiB, capability, bus id.

# The reserve is that of a real T4. Drivers before 510 have no field for it, and leave it out of the total.
BEGIN { DRIVER = "550.163.01"; CUDA = "12.4"; RESERVED = 450; count = 0 }

{ last = $1 }

index(nodes, "," $1 ",") {
  minor[count] = $1; uuid[count] = $2; model[count] = $3; mib[count] = $4; cap[count] = $5; bus[count] = $6
  count++
}

END {
  read_processes()
  read_locks()
  read_nvml()
  while ((getline < (state "/modes")) > 0) modes[$1, $2] = $3
  close(state "/modes")  # BusyBox would otherwise write to the stream that it opened for reading.
  if (mode == "gpu" || mode == "apps") read_fields()
  choose()
  if (mode == "table") table()
  if (mode == "xml") xml()
  if (mode == "topo") topology()
  if ((mode == "gpu" || mode == "apps") && format !~ /noheader/) print header
  for (i = 0; i < count; i++) {
    if (!(i in shown)) continue
    if (mode == "list") printf "GPU %d: %s (UUID: %s)\n", i, model[i], uuid[i]
    if (mode == "gpu") row(i)
    if (mode == "set") set_mode(i)
    if (mode == "reset") reset(i)
    for (p = 1; mode == "apps" && p <= processes; p++) if (on[p] == uuid[i]) row(i, p)
  }
  if (mode == "set" || mode == "reset") print "All done."
  if (lost != "") {
    print "Unable to determine the device handle for GPU" substr(lost, 5) ": Unknown Error"
    exit 15
  }
}

# Each of "users" is …/proc/PID/cmdline:simulated-cuda/UUID/MIB, and ends with a comma.
function read_processes(   entry, part, n, p) {
  processes = split(users, entry, ",") - 1
  for (p = 1; p <= processes; p++) {
    n = split(entry[p], part, "/")
    pid[p] = part[n - 3]; on[p] = part[n - 1]; held[p] = part[n]; program[p] = "use-card"
    used[on[p]] += held[p]
  }
}

# Each of "locks" is a line of /proc/locks, for a process of the simulated libcuda. cards.c explains its range.
function read_locks(   entry, part, n, i, p) {
  if (processes < 0) processes = 0
  for (n = split(locks, entry, ",") - 1; n > 0; n--) {
    split(entry[n], part, " ")
    for (i = 0; i < count; i++) {
      if (minor[i] != int(part[7] / 17592186044416)) continue
      p = ++processes
      pid[p] = part[5]; on[p] = uuid[i]; held[p] = part[8] - part[7] + 1; program[p] = "cuda"
      used[on[p]] += held[p]
    }
  }
}

# Each of "nvml" is a card's UUID, and its total, reserved, free and used MiB.
function read_nvml(   entry, part, n, i) {
  for (n = split(nvml, entry, ",") - 1; n > 0; n--) {
    split(entry[n], part, " ")
    for (i = 0; i < count; i++)
      if (uuid[i] == part[1] && mib[i] != part[2]) { mib[i] = part[2]; RESERVED = part[3]; used[uuid[i]] = part[5] }
  }
}

function choose(   wanted, n, w, i, found) {
  n = split(ids, wanted, ",")
  for (i = 0; i < count; i++) {
    if (n == 0) shown[i] = 1
    for (w = 1; w <= n; w++)
      if (wanted[w] == i "" || wanted[w] == uuid[i] || wanted[w] == bus[i]) { shown[i] = 1; found++ }
  }
  if (count == 0 || found < n) { print "No devices were found"; exit 6 }
  i = count - 1
  if (fault == "lost-card" && minor[i] == last && (i in shown)) { lost = bus[i]; delete shown[i] }
}

function set_mode(i,   word, wanted) {
  word["-c", "0"] = word["-c", "DEFAULT"] = "Default"
  word["-c", "2"] = word["-c", "PROHIBITED"] = "Prohibited"
  word["-c", "3"] = word["-c", "EXCLUSIVE_PROCESS"] = "Exclusive_Process"
  word["-mig", "0"] = word["-pm", "0"] = "Disabled"
  word["-mig", "1"] = word["-pm", "1"] = "Enabled"
  wanted = word[fields, toupper(choice)]
  if (wanted == "") { print "Invalid combination of input arguments."; exit 2 }
  if (fields == "-mig" && mig(i) == "N/A") { print "Unable to enable MIG Mode for GPU " bus[i] ": Not Supported"; exit 3 }
  print uuid[i] "\t" fields "\t" wanted >> (state "/modes")
}

function mode_of(i, option, otherwise) { return (uuid[i], option) in modes ? modes[uuid[i], option] : otherwise }

function needs_reset(i) { return fault == "needs-reset" && minor[i] == last }

function reset(i) {
  if (needs_reset(i)) print "" > (state "/fault")
  print "GPU " bus[i] " was successfully reset."
}

function read_fields(   f, name) {
  columns = split(fields, field, / *, */)
  for (f = 1; f <= columns; f++) {
    name = field[f]
    if (mode == "gpu") {
      if (name ~ /^gpu_(uuid|name)$/) name = substr(name, 5)
      if (name == "gpu_bus_id") name = "pci.bus_id"
    } else {
      if (name == "used_memory") name = "used_gpu_memory"
      if (name == "name") name = "process_name"
    }
    if (mode == "gpu" ? value(0, name) == "?" : name !~ /^(gpu_(uuid|name|bus_id)|pid|process_name|used_gpu_memory)$/) {
      printf "Field \"%s\" is not a valid field to query.\n\n", field[f]
      exit 2
    }
    field[f] = name
    header = header (f > 1 ? ", " : "") name (unit(name) == "" ? "" : " [" unit(name) "]")
  }
}

function unit(name) {
  return name ~ /^utilization/ ? "%" : name ~ /memory/ ? "MiB" : name ~ /^power/ ? "W" : ""
}

function mig(i) { return cap[i] == "8.0" || cap[i] == "9.0" ? mode_of(i, "-mig", "Disabled") : "N/A" }

function value(i, name, p) {
  if (name == "pid") return p ? pid[p] : "?"
  if (name == "process_name") return p ? program[p] : "?"
  if (name == "used_gpu_memory") return !p ? "?" : held[p] == "unknown" ? "[N/A]" : held[p]
  if (p) name = name == "gpu_bus_id" ? "pci.bus_id" : substr(name, 5)
  if (name == "index") return i
  if (name == "count") return count
  if (name == "uuid") return uuid[i]
  if (name == "name") return model[i]
  if (name == "memory.reserved" && DRIVER + 0 < 510) return "?"
  if (name ~ /^memory\.(total|reserved|used|free)$/ && contained && mig(i) == "Enabled") return "[Insufficient Permissions]"
  if (name ~ /^(pstate|temperature\.gpu)$/ && needs_reset(i)) return "[GPU requires reset]"
  if (name == "memory.total") return mib[i] - (DRIVER + 0 < 510 ? RESERVED : 0)
  if (name == "memory.reserved") return RESERVED
  if (name == "memory.used") return used[uuid[i]] + 0
  if (name == "memory.free") return mib[i] - RESERVED - used[uuid[i]]
  if (name ~ /^utilization\.(gpu|memory)$/) return 0
  if (name == "driver_version") return DRIVER
  if (name == "compute_cap") return cap[i]
  if (name == "pci.bus_id") return bus[i]
  if (name ~ /^mig\.mode\.(current|pending)$/) return mig(i) == "N/A" ? "[N/A]" : mig(i)
  if (name == "compute_mode") return mode_of(i, "-c", "Default")
  if (name == "persistence_mode") return mode_of(i, "-pm", "Enabled")
  if (name == "temperature.gpu") return 30
  if (name == "pstate") return "P0"
  if (name == "power.draw") return "12.00"
  if (name == "power.limit") return "70.00"
  return "?"
}

function row(i, p,   f, line) {
  for (f = 1; f <= columns; f++) {
    line = line (f > 1 ? ", " : "") value(i, field[f], p)
    if (unit(field[f]) != "" && format !~ /nounits/ && line !~ /\]$/) line = line " " unit(field[f])
  }
  print line
}

function xml(   i) {
  print "<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v12.dtd\">\n<nvidia_smi_log>"
  printf "\t<timestamp>%s</timestamp>\n\t<driver_version>%s</driver_version>\n", now, DRIVER
  printf "\t<cuda_version>%s</cuda_version>\n\t<attached_gpus>%d</attached_gpus>\n", CUDA, count
  for (i = 0; i < count; i++) {
    if (!(i in shown)) continue
    printf "\t<gpu id=\"%s\">\n\t\t<uuid>%s</uuid>\n", bus[i], uuid[i]
    printf "\t\t<minor_number>%d</minor_number>\n\t</gpu>\n\n", minor[i]
  }
  print "</nvidia_smi_log>"
}

# Cards 0 and 2 share a PCIe switch, as do 1 and 3, so neighbours by index are not the best pair.
# Each group of four has a NUMA node of its own.
function path(i, j) {
  if (i == j) return " X "
  return int(minor[i] / 4) != int(minor[j] / 4) ? "SYS" : minor[i] % 2 == minor[j] % 2 ? "PIX" : "NODE"
}

# The real one underlines the header even when it does not write to a terminal.
function topology(   i, j, line) {
  for (i = 0; i < count; i++) line = line "GPU" i "\t"
  print "\t\033[4m" line "CPU Affinity\tNUMA Affinity\tGPU NUMA ID\033[0m"
  for (i = 0; i < count; i++) {
    line = "GPU" i
    for (j = 0; j < count; j++) line = line "\t" path(i, j)
    print line "\t0-1\t" int(minor[i] / 4) "\t\tN/A"
  }
  print "\nLegend:\n\n  X    = Self"
}

function repeat(text, times,   all) {
  while (times-- > 0) all = all text
  return all
}

function thirds(left, text, right) { print left repeat(text, 41) "+" repeat(text, 24) "+" repeat(text, 22) right }
function cells(left, middle, right) { printf "| %-39s | %22s | %20s |\n", left, middle, right }
function wide(text) { printf "| %-87s |\n", text }

function table(   i, p, listed, amount, border) {
  border = "+" repeat("-", 89) "+"
  print now repeat(" ", 7) "\n" border
  wide(sprintf("NVIDIA-SMI %-22s Driver Version: %-14s CUDA Version: %s", DRIVER, DRIVER, CUDA))
  thirds("|", "-", "+")
  cells("GPU  Name                 Persistence-M", "Bus-Id          Disp.A", "Volatile Uncorr. ECC")
  cells("Fan  Temp   Perf          Pwr:Usage/Cap", "Memory-Usage", "GPU-Util  Compute M.")
  cells("", "", "MIG M.")
  thirds("|", "=", "|")
  for (i = 0; i < count; i++) {
    if (!(i in shown)) continue
    cells(sprintf("%3d  %-30.30s On", i, model[i]), bus[i] " Off", "0")
    cells("N/A   30C    P0             12W /   70W", sprintf("%dMiB / %6dMiB", used[uuid[i]], mib[i]), "0%      Default")
    cells("", "", mig(i))
    thirds("+", "-", "+")
  }
  print repeat(" ", 89) "\n" border
  wide("Processes:")
  wide(" GPU   GI   CI        PID   Type   Process name                              GPU Memory")
  wide("       ID   ID                                                               Usage")
  print "|" repeat("=", 89) "|"
  for (i = 0; i < count; i++)
    for (p = 1; (i in shown) && p <= processes; p++) {
      if (on[p] != uuid[i]) continue
      amount = held[p] == "unknown" ? "N/A" : held[p] "MiB"
      wide(sprintf("%4d   N/A  N/A %9d      C   %-41s %10s", i, pid[p], program[p], amount))
      listed = 1
    }
  if (!listed) wide(" No running processes found")
  print border
}
