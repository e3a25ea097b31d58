# The codecs' libraries, as the targets tensorferry::NAME. Few ship a CMake package on every system, so each is found by
# a header and its file. The Debian and Homebrew packages of those that are missing go in the two lists.
set(tensorferry_missing_debian "")
set(tensorferry_missing_brew "")

macro(tensorferry_find_codec name header debian brew)
  find_path(TENSORFERRY_${name}_INCLUDE_DIR ${header})
  find_library(TENSORFERRY_${name}_LIBRARY ${name})
  if(NOT TENSORFERRY_${name}_INCLUDE_DIR OR NOT TENSORFERRY_${name}_LIBRARY)
    string(APPEND tensorferry_missing_debian " ${debian}")
    string(APPEND tensorferry_missing_brew " ${brew}")
  elseif(NOT TARGET tensorferry::${name})
    add_library(tensorferry::${name} UNKNOWN IMPORTED)
    set_target_properties(tensorferry::${name} PROPERTIES
      IMPORTED_LOCATION ${TENSORFERRY_${name}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${TENSORFERRY_${name}_INCLUDE_DIR})
  endif()
  list(APPEND tensorferry_codecs tensorferry::${name})
  list(APPEND tensorferry_codec_packages ${debian})
endmacro()

set(tensorferry_codecs "")
set(tensorferry_codec_packages "")
tensorferry_find_codec(isal isa-l/igzip_lib.h libisal-dev isa-l)
tensorferry_find_codec(deflate libdeflate.h libdeflate-dev libdeflate)
tensorferry_find_codec(zstd zstd.h libzstd-dev zstd)
tensorferry_find_codec(lzma lzma.h liblzma-dev xz)
tensorferry_find_codec(jpeg jpeglib.h libjpeg-dev jpeg-turbo)
tensorferry_find_codec(webp webp/decode.h libwebp-dev webp)
tensorferry_find_codec(Lerc Lerc_c_api.h liblerc-dev liblerc)
tensorferry_find_codec(png png.h libpng-dev libpng)
tensorferry_find_codec(nettle nettle/sha2.h nettle-dev nettle)
tensorferry_find_codec(yaml yaml.h libyaml-dev libyaml)
if(WIN32)  # Windows has no libcurl to load at run time, so a static one that uses Schannel is linked.
  tensorferry_find_codec(curl curl/curl.h libcurl4-openssl-dev curl)
  if(TARGET tensorferry::curl)
    set_target_properties(tensorferry::curl PROPERTIES
      INTERFACE_COMPILE_DEFINITIONS CURL_STATICLIB INTERFACE_LINK_LIBRARIES "bcrypt;crypt32;secur32;ws2_32")
  endif()
endif()
