/* The repository's flags name this script. Here it is cortex-m-rt's. */
INCLUDE link.x
