from bgflab.cli import main

main()
