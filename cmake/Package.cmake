# What is installed beside the program, and the .deb and tarball that `cpack` makes of it all.
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(FILES packaging/autoresearch@.service DESTINATION ${CMAKE_INSTALL_DATADIR}/systemd/user)

# `autoresearch cloud` sends this copy of the source to the machines that it sets up.
file(STRINGS cloud/source-files.txt entries)
foreach(entry ${entries})
    if(IS_DIRECTORY ${PROJECT_SOURCE_DIR}/${entry})
        install(DIRECTORY ${entry} DESTINATION share/autoresearch/source USE_SOURCE_PERMISSIONS)
    else()
        install(FILES ${entry} DESTINATION share/autoresearch/source)
    endif()
endforeach()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "C/CUDA GPT trainer with an agent that runs experiments on it")
set(CPACK_PACKAGE_CONTACT "The autoresearch.c project")
set(CPACK_PACKAGE_FILE_NAME autoresearch-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Each experiment's source is compiled at run time.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "gcc, libc6-dev, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "git, openssh-client, rsync")
# On a card, formulas are compiled at run time too. NVRTC may also come from a wheel, so it cannot be demanded.
if(TARGET CUDNN::cudnn)
    set(major ${CUDAToolkit_VERSION_MAJOR})
    string(APPEND CPACK_DEBIAN_PACKAGE_RECOMMENDS ", cuda-nvrtc-${major}-${CUDAToolkit_VERSION_MINOR} | libnvrtc${major}")
endif()
include(CPack)
