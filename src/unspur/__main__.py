from unspur.cli import main

main()
