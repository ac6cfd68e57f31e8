from flowwarden.cli.main import run

run()
