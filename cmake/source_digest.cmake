# A script: writes OUTPUT, a source file with a digest of the sources in FOLDER and of COMPILER. A stored
# plan or verdict serves only the build that made it.
file(GLOB_RECURSE sources ${FOLDER}/*)
set(all "${COMPILER}")
foreach(source IN LISTS sources)
  file(SHA256 ${source} one)
  string(APPEND all ${one})
endforeach()
string(SHA256 all "${all}")
file(WRITE ${OUTPUT} "namespace anygpu {\nconst char* source_digest() { return \"${all}\"; }\n}\n")
