# Draws the blocks of the file ARG1, of which there are ARG2, as SVG.
set terminal svg size 760,400 font "sans-serif,13" background "white" noenhanced
set datafile separator ","
set title "Fashion-MNIST on two hosts, over an emulated link of 1 Gbit/s"
set xlabel "Seconds of training"
set ylabel "Test accuracy, %"
set xrange [0:*]
set yrange [76:89]
set grid linecolor "#dddddd" linetype 1
set border 3
set tics nomirror
set key bottom right
plot for [run = 0:ARG2 - 1] ARG1 index run using 2:4 with linespoints \
    linewidth 2 pointtype 7 pointsize 0.4 linecolor run + 1 title columnheader(1)
