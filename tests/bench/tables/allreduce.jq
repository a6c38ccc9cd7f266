# Turns the JSON of the gradweave command into rows of Markdown tables.

def row: "| " + (map(tostring) | join(" | ")) + " |";

def fixed($places):
  pow(10; $places) as $unit
  | (. * $unit | round) as $scaled
  | "\($scaled / $unit | floor).\($scaled % $unit + $unit | tostring | .[1:])";

def three_digits: if . >= 99.95 then round elif . >= 9.995 then fixed(1) else fixed(2) end;

def duration:
  if . >= 1 then "\(three_digits) s"
  elif . >= 1e-3 then "\(. * 1e3 | three_digits) ms"
  else "\(. * 1e6 | three_digits) µs" end;

def size:
  if . > 0 and . % 1048576 == 0 then "\(. / 1048576) MiB"
  elif . > 0 and . < 1048576 and . % 1024 == 0 then "\(. / 1024) KiB"
  elif . >= 1e9 then "\(. / 1e9 | three_digits) GB"
  elif . >= 1e6 then "\(. / 1e6 | three_digits) MB"
  elif . >= 1e3 then "\(. / 1e3 | three_digits) kB"
  else "\(.) B" end;

def ratio: "\(fixed(2))x";

# How much more than $base, such as "+12%".
def excess($base): (100 * (. / $base - 1) | round + 0) | if . > 0 then "+\(.)%" else "\(.)%" end;

def choice: "\(.algo), \(.chunk_bytes | size)";

# Each takes the output of one command, and the name of the hosts that it ran on.

def codecs($hosts):
  .sizes[] | .bytes as $bytes
  | ([$hosts, "`MPI_Allreduce`", (.mpi.seconds | duration), "", "", "", ""] | row),
    (.results[]
     | ["", "`\(.codec)`", (.seconds | duration), (.speedup | ratio), (.sent_bytes | size),
        (.memory_bytes / $bytes | ratio), choice]
     | row);

# This takes a list of the outputs of one command.
def medians($hosts):
  map([.sizes[] | {bytes, mpi} + .results[]]) | transpose[] | sort_by(.speedup)
  | "\(first.speedup | fixed(2)) to \(last.speedup | fixed(2))" as $range
  | .[length / 2 | floor]
  | [$hosts, (.bytes | size), "`\(.codec)`", (.mpi.seconds | duration), (.seconds | duration),
     (.speedup | ratio), $range, choice]
  | row;

# --algos all puts auto first.
def algorithms($hosts):
  ([$hosts, "MPI", (.sizes[0].results[] | "`\(.requested_algo)`"), "`auto` over the best",
    "Its choice", "Predicted", "Predicted over measured"]
   | row, (map("--:") | row)),
  (.sizes[] | .results[0] as $auto | (.results[1:] | map(.seconds) | min) as $best
   | [(.bytes | size), (.mpi, .results[] | .seconds | duration), ($auto.seconds | excess($best)),
      ($auto | choice), ($auto.predicted_seconds | duration),
      ($auto.predicted_seconds | excess($auto.seconds))]
   | row);

def growth($hosts):
  .sizes[0] as $first
  | .sizes[] | .results[0] as $result
  | [$hosts, .count, ($result.seconds | duration), (.count / $first.count | ratio),
     ($result.seconds / $first.results[0].seconds | ratio), ($result.memory_bytes / .bytes | ratio)]
  | row;

def scaling($hosts):
  [$hosts, "`\(.codec)`", choice, .per_rank.messages, (.per_rank.bytes | size),
   (.memory_bytes | size), (.predicted_seconds | duration)]
  | row;
