from unsay.cli.main import main

raise SystemExit(main())
