from stratagem.cli.main import main

main()
