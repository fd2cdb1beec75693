exports_files(["embed_ptx.py"])
