repo:
  namespace: gradweave
  api: v2.0
