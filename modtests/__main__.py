from modtests.cli import main

main()
