#include "cli/linkage.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct image {
    char *bytes;
    size_t size;
} image;

/* Empty unless `path` is a program that can be read. */
static image map(const char *path)
{
    struct stat file;

    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || access(path, X_OK) != 0)
        return (image){0};
    const int descriptor = open(path, O_RDONLY);
    char *bytes = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (descriptor >= 0)
        close(descriptor);
    return bytes != MAP_FAILED ? (image){bytes, (size_t)file.st_size} : (image){0};
}

static image map_program(const char *program)
{
    image found = {0};

    if (strchr(program, '/') != NULL)
        return map(program);
    for (const char *at = getenv("PATH"); at != NULL && *at != '\0' && found.size == 0;) {
        const int length = (int)strcspn(at, ":");
        char path[PATH_MAX];

        snprintf(path, sizeof path, "%.*s%s%s", length, at, length > 0 ? "/" : "", program);
        found = map(path);
        at += length + (at[length] == ':');
    }
    return found;
}

/* Copies an entry of the table at `start`. False if that lies past the file's end. */
static bool read_entry(image file, size_t start, size_t index, void *entry, size_t size)
{
    if (start >= file.size || index >= (file.size - start) / size)
        return false;
    memcpy(entry, file.bytes + start + index * size, size);
    return true;
}

static bool has_loader(image file, const ElfW(Ehdr) * header)
{
    ElfW(Phdr) segment;

    for (size_t i = 0; i < header->e_phnum; i++)
        if (!read_entry(file, header->e_phoff, i, &segment, sizeof segment) ||
            segment.p_type == PT_INTERP)
            return true;
    return false;
}

/* A stripped file does not tell. */
static bool holds_mpi(image file, const ElfW(Ehdr) * header)
{
    ElfW(Shdr) table = {0}, names;
    ElfW(Sym) symbol;
    char name[sizeof "PMPI_Allreduce"];

    for (size_t i = 0; table.sh_type != SHT_SYMTAB; i++)
        if (i == header->e_shnum || !read_entry(file, header->e_shoff, i, &table, sizeof table))
            return false;
    if (!read_entry(file, header->e_shoff, table.sh_link, &names, sizeof names))
        return false;
    for (size_t i = 0; i < table.sh_size / sizeof symbol &&
                       read_entry(file, table.sh_offset, i, &symbol, sizeof symbol);
         i++)
        if (symbol.st_shndx != SHN_UNDEF &&
            read_entry(file, names.sh_offset + symbol.st_name, 0, name, sizeof name) &&
            memcmp(name, "PMPI_Allreduce", sizeof name) == 0)
            return true;
    return false;
}

const char *cli_linkage_obstacle(const char *program)
{
    const image file = map_program(program);
    const char *obstacle = NULL;
    ElfW(Ehdr) header;

    if (read_entry(file, 0, 0, &header, sizeof header) &&
        memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ehsize == sizeof header)
        obstacle = !has_loader(file, &header) ? "is linked statically"
                   : holds_mpi(file, &header) ? "has its MPI linked in statically"
                                              : NULL;
    if (file.size > 0)
        munmap(file.bytes, file.size);
    return obstacle;
}
