R"ptx()ptx"
