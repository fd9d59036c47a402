from arcvec.cli import main

main()
