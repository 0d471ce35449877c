from gpusr.cli import main

main()
