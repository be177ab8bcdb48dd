# Turns the displays under a manual page's EXAMPLES into one C file.
BEGIN { print "#include \"abi/manual.h\"" }
$1 == ".Sh" { examples = $2 == "EXAMPLES" }
$1 == ".Ed" { code = 0 }
code { gsub(/\\e/, "\\"); print }
examples && $1 == ".Bd" { code = 1; printf "#line %d \"%s\"\n", FNR + 1, FILENAME }
