from aspecd_fr.cli.main import run

run()
