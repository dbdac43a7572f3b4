from hpcbuild.cli.app import main

main()
