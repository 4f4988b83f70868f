/* The MPS2 AN385, which runs the Cortex-M0's code too. */
MEMORY {
  FLASH : ORIGIN = 0, LENGTH = 4M
  RAM : ORIGIN = 0x21000000, LENGTH = 16M
}
