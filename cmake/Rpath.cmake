# Lets the program, built or installed, find libraries that are not on the loader's path, such as those of pip wheels.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
# CMake would leave out nvcc's own folder, and any within the source tree, such as a .venv.
if(TARGET CUDNN::cudnn)
    foreach(library ${CUDA_cublasLt_LIBRARY} ${CUDA_nvrtc_LIBRARY} ${CUDNN_LIBRARY})
        get_filename_component(folder ${library} DIRECTORY)
        if(folder AND NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
            list(APPEND CMAKE_INSTALL_RPATH ${folder})
        endif()
    endforeach()
endif()
