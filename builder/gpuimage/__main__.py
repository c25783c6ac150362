from gpuimage.cli import main

raise SystemExit(main())
