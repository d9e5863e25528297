from inferdyno.cli.app import main

main()
