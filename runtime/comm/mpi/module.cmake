find_package(MPI COMPONENTS C QUIET)
if(MPI_C_FOUND)
  add_module(mpi runtime/comm/mpi MPI::MPI_C Threads::Threads)
endif()
