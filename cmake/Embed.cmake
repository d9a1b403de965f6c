# embed_text(TARGET SYMBOL FILE) defines `const char SYMBOL[]` as the file's text, so that an installed program needs
# no data files. Run as a script, this file writes one such definition.
if(CMAKE_SCRIPT_MODE_FILE)
    file(READ ${INPUT} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
    file(WRITE ${OUTPUT} "const char ${SYMBOL}[] = \"${escaped}\";\n")
    return()
endif()

function(embed_text target symbol file)
    set(output ${PROJECT_BINARY_DIR}/embedded/${symbol}.c)
    add_custom_command(OUTPUT ${output}
        COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/${file} -DOUTPUT=${output} -DSYMBOL=${symbol}
                -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
        DEPENDS ${PROJECT_SOURCE_DIR}/${file} VERBATIM)
    target_sources(${target} PRIVATE ${output})
endfunction()

# embed_files(TARGET SYMBOL FOLDER NAME...) defines `const char *const SYMBOL[][2]` as each file's name and text, then
# NULLs.
function(embed_files target symbol folder)
    foreach(name ${ARGN})
        string(MAKE_C_IDENTIFIER ${symbol}_${name} text)
        embed_text(${target} ${text} ${folder}/${name})
        string(APPEND declarations "extern const char ${text}[];\n")
        string(APPEND rows "{\"${name}\", ${text}}, ")
    endforeach()
    set(output ${PROJECT_BINARY_DIR}/embedded/${symbol}.c)
    file(CONFIGURE OUTPUT ${output} CONTENT "${declarations}const char *const ${symbol}[][2] = {${rows}{0, 0}};\n")
    target_sources(${target} PRIVATE ${output})
endfunction()

# The same for all the files of a folder.
function(embed_folder target symbol folder)
    file(GLOB names CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${folder} ${folder}/*)
    embed_files(${target} ${symbol} ${folder} ${names})
endfunction()
