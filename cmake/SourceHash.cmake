# add_source_hash(TARGET SYMBOL PATH...) defines `const char SYMBOL[]` as 12 hex digits that change with the named files
# and any C or CUDA file under the named folders, and with nothing else.
# Run as a script, this file writes the definition.
if(CMAKE_SCRIPT_MODE_FILE)
    foreach(file IN LISTS FILES)
        file(SHA256 ${file} hash)
        string(APPEND hashes ${hash})
    endforeach()
    string(SHA256 hash "${hashes}")
    string(SUBSTRING ${hash} 0 12 hash)
    file(WRITE ${OUTPUT} "const char ${SYMBOL}[] = \"${hash}\";\n")
    return()
endif()

function(add_source_hash target symbol)
    set(named "")
    foreach(path IN LISTS ARGN)
        get_filename_component(path ${path} ABSOLUTE)
        if(IS_DIRECTORY ${path})
            list(APPEND patterns ${path}/*.c ${path}/*.h ${path}/*.cu ${path}/*.cuh)
        else()
            list(APPEND named ${path})
        endif()
    endforeach()
    file(GLOB_RECURSE files CONFIGURE_DEPENDS ${patterns})
    list(APPEND files ${named})
    # These are the experiment's own, and the plan's hash covers them.
    list(FILTER files EXCLUDE REGEX "/train/(model\\.c|config\\.h)$")
    set(output ${PROJECT_BINARY_DIR}/embedded/${symbol}.c)
    add_custom_command(OUTPUT ${output}
        COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DOUTPUT=${output} -DSYMBOL=${symbol}
                -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
        DEPENDS ${files} VERBATIM)
    target_sources(${target} PRIVATE ${output})
endfunction()
