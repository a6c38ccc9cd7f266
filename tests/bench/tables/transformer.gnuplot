# Draws the blocks of the files 0.1 and 1 in the folder ARG1, of which each has ARG2, as SVG.
set terminal svg size 900,460 font "sans-serif,13" background "white" noenhanced
set multiplot title "A transformer on two hosts, over emulated links"
set xlabel "Seconds of training"
set ylabel "Held-out loss"
set xrange [0:*]
set yrange [1.7:2.3]
set grid linecolor "#dddddd" linetype 1
set border 3
set tics nomirror
set bmargin at screen 0.28
set key at screen 0.5, 0.02 center bottom vertical maxrows 3 Left reverse
set size 0.5, 0.95
do for [side = 0:1] {
    set origin side / 2.0, 0
    set title side ? "1 Gbit/s" : "100 Mbit/s"
    plot for [run = 0:ARG2 - 1] ARG1 . (side ? "/1" : "/0.1") index run using 2:3 with linespoints \
        linewidth 2 pointtype 7 pointsize 0.4 linecolor run + 1 title columnheader(1)
    unset key
    unset ylabel
}
unset multiplot
